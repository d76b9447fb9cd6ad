"""RDKit's bulk similarity, on bit vectors that are made before the clock starts."""

from typing import Any

import numpy as np
from rdkit import DataStructs


def tanimoto() -> Any:
    def prepared(bits: Any) -> Any:
        rows = [DataStructs.CreateFromBitString("".join(np.where(row, "1", "0"))) for row in bits]

        def gram() -> Any:
            K = np.empty((len(rows), len(rows)))
            for i, row in enumerate(rows):
                K[i, : i + 1] = K[: i + 1, i] = DataStructs.BulkTanimotoSimilarity(
                    row, rows[: i + 1]
                )
            return K

        return gram

    return prepared
