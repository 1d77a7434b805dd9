"""odtk demo"""

from pathlib import Path


def demo(*, output: Path = Path("odtk-demo"), minutes: float = 1.5, backbone_weights: str = "imagenet") -> None:
    """Draw a labelled car park, train on it, score unseen scenes and save a picture.

    Parameters
    ----------
    output
        The folder for the scenes, the model and the picture.
    minutes
        How long to train.
    backbone_weights
        imagenet (downloaded), random, or a file of timm weights.
    """
    from odtk.cli.demo_job import run_demo

    report, picture = run_demo(output, minutes, backbone_weights)
    print(report.table())
    print(f"Picture of the detections: {picture}")
