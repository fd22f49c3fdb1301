"""`resflax export`: writes a finished run's network as ONNX or safetensors."""

from resflax.inference.load import load


def main(workdir: str, output: str, trust_code: bool) -> None:
    error = load(workdir, trust_code).export(output)
    print(
        f"Wrote {output}. Read back, it gives the model's logits " + (f"within {error:.1e}." if error else "exactly.")
    )
