# For a k8s task without a config: the chart's defaults.
