apiVersion: v2
name: selvedge
description: Selvedge's controller and hubs, and its tenant operator for Istio
type: application
version: 0.2.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
