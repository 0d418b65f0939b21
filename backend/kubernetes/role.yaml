# All that Paddock needs in its namespace. The tests run under exactly this.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: paddock}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete, deletecollection]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # To say why a pod waits.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, get, delete]}
  # A run's lease is a Job, which owns all the rest.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, patch, deletecollection]}
  - {apiGroups: [batch], resources: [jobs/finalizers], verbs: [update]}
  # Only for volumes that several services share.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get, delete]}
