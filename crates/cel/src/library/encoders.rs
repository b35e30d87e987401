//! Base64.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use tollgate_value::Value::*;

use super::{Function, global, overloads};
use crate::error::fixed;

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub(super) const FUNCTIONS: &[Function] = &[
    global(
        "base64.encode",
        "bytes -> string",
        overloads! { frame => [Bytes(bytes)] => frame.reserve(2 * bytes.len()).and_then(|()| frame.string(&LENIENT.encode(bytes))) },
    ),
    global(
        "base64.decode",
        "string -> bytes",
        overloads! { frame =>
            [String(text)] => {
                frame.reserve(text.len())?;
                let bytes = LENIENT.decode(text.replace(['\r', '\n'], "")).or(Err(fixed!("illegal base64 data")))?;
                Ok(Bytes(frame.arena.alloc_slice_copy(&bytes)))
            },
        },
    ),
];
