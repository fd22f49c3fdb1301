"""Knowledge distillation (Hinton, Vinyals and Dean, 2015): a small student learns a finished run's soft labels.

resflax --workdir=runs/teacher
python examples/distillation.py runs/teacher
"""

import sys
from collections.abc import Callable
from typing import Any

import jax

import resflax


def distillation_from(folder: str, temperature: float = 4.0, teacher_share: float = 0.9) -> Callable:
    """Return an objective that holds the teacher. Its weights reach the compiled step as data."""
    teacher = resflax.load(folder)

    def objective(apply: Callable, params: Any, batch: resflax.Batch, key: jax.Array, loss: Callable) -> tuple:
        logits, model_state = apply(params, batch.images, key)
        teacher_logits: Any = teacher.network.apply(teacher.variables, batch.images, train=False)
        # Softening shrinks the gradient by the square of the temperature, which the factor undoes.
        soft_loss = temperature**2 * loss(logits / temperature, jax.nn.softmax(teacher_logits / temperature))
        total = teacher_share * soft_loss + (1 - teacher_share) * loss(logits, batch.labels)
        agreement = logits.argmax(axis=1) == teacher_logits.argmax(axis=1)
        return total, resflax.Aux(logits, model_state, metrics={"agreement": agreement})

    return objective


if __name__ == "__main__":
    config = resflax.get_config("quickstart")
    config.name = "student"
    config.model.widths = (8, 8, 16)
    config.train.objective = distillation_from(sys.argv[1])
    summary, history = resflax.train(config)
    print(f"The student scores {summary['test_accuracy']:.2%} with {summary['parameters']:,} parameters.")
