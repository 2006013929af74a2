# For this chart, whether it replaces the Go controller or runs beside it. See docs/migrating.md.
provider: openstack
# The Go controller's pods hold 10258 on the same hosts.
securePort: 10278
# A copy of the Go controller's Secret, since uninstalling its chart deletes the original.
secret:
  create: false
  name: ccm-rs-config
