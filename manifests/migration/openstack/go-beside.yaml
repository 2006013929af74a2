# For the upstream openstack-cloud-controller-manager chart, so that it leaves nodes to ccm-rs.
# A second --controllers among the extra flags would add to this list, and not replace it.
enabledControllers:
  - route
  - service
# This text replaces yours. Add your other flags.
controllerExtraArgs: |-
  - --leader-elect-resource-name=cloud-controller-manager-go
