"""What the sidecar costs, beside the AIBrix runtime sidecar and the floor."""
