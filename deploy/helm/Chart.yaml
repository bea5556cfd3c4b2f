apiVersion: v2
name: backstep
description: Collects, grades and replays the traces of AI agents.
type: application
version: 0.1.0
appVersion: 0.1.0
# A settler finds its share in the label that holds its pod's index.
kubeVersion: ">=1.28.0-0"
