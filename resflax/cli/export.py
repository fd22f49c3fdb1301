"""`resflax export`: writes a finished run's network as ONNX or safetensors."""

from resflax.inference.classifier import Classifier


def main(classifier: Classifier, output: str) -> None:
    error = classifier.export(output)
    print(
        f"Wrote {output}. Read back, it gives the model's logits " + (f"within {error:.1e}." if error else "exactly.")
    )
