"""Turn a folder of images into a vision model that can be trusted in the field.

Each command is a function of the same name here. They load on first use, so that importing the
package, and `fieldsight --help`, cost nothing.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fieldsight.errors import FieldsightError

if TYPE_CHECKING:
    from fieldsight.images.corruptions import corrupt
    from fieldsight.runtime.model import load
    from fieldsight.server.serve import serve
    from fieldsight.workflows.add import add
    from fieldsight.workflows.agreement import agreement
    from fieldsight.workflows.audit import audit
    from fieldsight.workflows.compare import compare
    from fieldsight.workflows.datasheet import datasheet
    from fieldsight.workflows.evaluate import evaluate
    from fieldsight.workflows.export import export
    from fieldsight.workflows.fit import fit
    from fieldsight.workflows.monitor import monitor
    from fieldsight.workflows.predict import predict
    from fieldsight.workflows.profile import profile
    from fieldsight.workflows.promote import promote
    from fieldsight.workflows.recalibrate import recalibrate
    from fieldsight.workflows.relabel import relabel
    from fieldsight.workflows.search import search
    from fieldsight.workflows.split import split
    from fieldsight.workflows.status import status
    from fieldsight.workflows.stress import stress
    from fieldsight.workflows.test import test

# NumPy and SciPy each bring an OpenBLAS, whose idle threads would spin for a tenth of a second and take the
# cores from the other's: a head's fit then takes twice as long. Each reads this, a power of 2 in cycles, as
# it loads.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")

__all__ = [
    "FieldsightError",
    "add",
    "agreement",
    "audit",
    "compare",
    "corrupt",
    "datasheet",
    "evaluate",
    "export",
    "fit",
    "load",
    "monitor",
    "predict",
    "profile",
    "promote",
    "recalibrate",
    "relabel",
    "search",
    "serve",
    "split",
    "status",
    "stress",
    "test",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'fieldsight' has no attribute {name!r}")
        elsewhere = {"load": "runtime.model", "corrupt": "images.corruptions", "serve": "server.serve"}
        return getattr(import_module(f"fieldsight.{elsewhere.get(name, f'workflows.{name}')}"), name)

    def __dir__() -> list[str]:
        return __all__
