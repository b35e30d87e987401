# Functions that OPA has and regorus lacks. Most are deprecated, and still common in templates.
package tollgate_prelude

is_collection(x) if is_array(x)

is_collection(x) if is_set(x)

any(xs) := true in xs if is_collection(xs)

all(xs) := count([x | some x in xs; x != true]) == 0 if is_collection(xs)

cast_array(xs) := [x | some x in xs] if is_collection(xs)

cast_set(xs) := {x | some x in xs} if is_collection(xs)

cast_boolean(x) := x if is_boolean(x)

cast_null(x) := x if is_null(x)

cast_object(x) := x if is_object(x)

cast_string(x) := x if is_string(x)

set_diff(a, b) := a - b if {
	is_set(a)
	is_set(b)
}

base64url_encode_no_pad(text) := trim_right(base64url.encode(text), "=")

re_match(pattern, text) := regex.match(pattern, text)

net_cidr_overlap(cidr, address) := net.cidr_contains(cidr, address)

net_cidr_intersects(a, b) := any([net.cidr_contains(a, b), net.cidr_contains(b, a)])

array_flatten(xs) := [y | some x in xs; some y in as_array(x)] if is_array(xs)

as_array(x) := x if is_array(x)

as_array(x) := [x] if not is_array(x)

# As a value, `in` would be false where an operand is undefined.
is_member(x, xs) if {
	x in xs
} else := false

# The interpreter takes an operand of the wrong type for an error, where OPA has no value.
is_pair(a, b) if {
	is_number(a)
	is_number(b)
}

plus(a, b) := a + b if is_pair(a, b)

minus(a, b) := a - b if is_pair(a, b)

minus(a, b) := set_diff(a, b)

mul(a, b) := a * b if is_pair(a, b)

div(a, b) := a / b if is_pair(a, b)

rem(a, b) := a % b if {
	a == floor(a)
	b == floor(b)
}

and(a, b) := intersection({a, b})

or(a, b) := union({a, b})
