version: 1
minimum: T0.H1.N1
ceiling:
  - packages.example
  - "**.mirror.example"
forbid: [host-secret, capability, upload-allow]
waivers:
  - waives: [capability, "data.example:8443"]
    reason: The debugging tasks need ptrace and their data set
    approver: security lead
    expires: 2999-01-31
    scope:
      backends: [embedded]
