cloud: aws
# The AWS chart's.
args: [--v=2, --cloud-provider=aws]
# The OpenStack chart's.
enabledControllers: [cloud-node, cloud-node-lifecycle, route, service]
controllerExtraArgs: ""
cloudConfigContents: ""
