# For this chart, whether it replaces the Go controller or runs beside it. See docs/migrating.md.
provider: aws
# The Go controller's pods hold 10258 on the same hosts.
securePort: 10278
# Copy the Go controller's cloud config here, if it has one, and its role if it uses IRSA.
cloudConfigContents: ""
serviceAccount:
  annotations: {}
