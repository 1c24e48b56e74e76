"""Count every model, and write the table that `wsms-keras models` prints."""

from pathlib import Path

import wsms_keras as wk
from benchmarks import tables


def main() -> None:
    path = Path(wk.__file__).parent / "costs.csv"
    path.unlink(missing_ok=True)
    for name in wk.list_models():
        model = wk.create_model(name)
        side, classes = model.input_shape[1], model.output_shape[1]
        row = {"model": name, "input": f"{side}x{side}", "classes": classes}
        tables.append(path, row | wk.cost_of(model)._asdict())


if __name__ == "__main__":
    main()
