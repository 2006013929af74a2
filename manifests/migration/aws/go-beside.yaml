# For the upstream aws-cloud-controller-manager chart, so that it leaves nodes to ccm-rs.
# This list replaces yours. Add your other flags, except for --controllers.
args:
  - --v=2
  - --cloud-provider=aws
  - --controllers=*,-cloud-node,-cloud-node-lifecycle
  - --leader-elect-resource-name=cloud-controller-manager-go
  # If it is to go on making your pods' routes, put your --allocate-node-cidrs and --cluster-cidr here instead.
  - --configure-cloud-routes=false
