"""Logs a run to MLflow, in a local database. It needs `pip install mlflow`, and no server or network.

python examples/mlflow_logging.py
mlflow ui --backend-store-uri sqlite:///mlflow.db
"""

from typing import Any

import mlflow
from ml_collections import ConfigDict

import resflax


def log_epoch(metrics: dict[str, Any]) -> None:
    mlflow.log_metrics({name: value for name, value in metrics.items() if value is not None}, step=metrics["epoch"])


def train_and_log(config: ConfigDict, tracking_uri: str = "sqlite:///mlflow.db") -> None:
    """A callback also sees the epochs from before an interruption, so MLflow always gets the whole curve."""
    mlflow.set_tracking_uri(tracking_uri)
    mlflow.set_experiment("resflax")
    with mlflow.start_run(run_name=config.name):
        mlflow.log_params({"seed": config.seed, "learning_rate": config.optimizer.learning_rate})
        result = resflax.train(config, callbacks=[log_epoch])
        mlflow.log_metric("final_test_accuracy", result.summary["test_accuracy"])
        mlflow.log_artifact(f"{result.workdir}/report.html")


if __name__ == "__main__":
    train_and_log(resflax.get_config("quickstart"))
