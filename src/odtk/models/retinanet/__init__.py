"""NVIDIA's RetinaNet, with rotated anchors."""
