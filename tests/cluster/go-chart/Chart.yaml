apiVersion: v2
name: go-chart
description: Stands in for both upstream charts, as far as their values decide flags, ports and Secrets
version: 1.0.0
