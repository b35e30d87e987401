# Images of these registries are pulled from their mirrors. An update has only the images that it changes rewritten,
# since any other would restart its container. A mirror may not be in a registry that is listed.
apiVersion: tollgate.dev/v1
kind: AdmissionPolicy
metadata: {name: registry-mirror}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  reinvocationPolicy: IfNeeded
  variables:
    - name: mirrors  # A setting.
      expression: "{'docker.io': 'registry.example.com/docker.io', 'quay.io': 'registry.example.com/quay.io'}"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        # As for a runtime, the first part of a name is a host if it has a dot or a port, or is localhost.
        expression: |
          ['containers', 'initContainers', 'ephemeralContainers'].map(list,
            object.spec[?list].orValue([]).transformList(i, c,
              has(c.image) && (oldObject == null
                || !oldObject.spec[?list].orValue([]).exists(old, old.name == c.name && old.image == c.image)),
              cel.bind(parts, (c.image.matches('^([^/]*[.:][^/]*|localhost)/') ? c.image : 'docker.io/' + c.image).split('/', 2),
              cel.bind(host, parts[0] == 'index.docker.io' ? 'docker.io' : parts[0],
                !(host in variables.mirrors) ? [] : [JSONPatch{
                  op: 'replace',
                  path: '/spec/%s/%d/image'.format([list, i]),
                  value: variables.mirrors[host] + (host == 'docker.io' && !parts[1].contains('/') ? '/library/' : '/') + parts[1]
                }])))).flatten(2)
