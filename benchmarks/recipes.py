"""Whether the papers' recipes learn, on their schedules shrunk to a short run. It resumes."""

import argparse

import keras

import wsms_keras as wk
from benchmarks import tables
from benchmarks.subsets import subset

RESULTS = tables.RESULTS / "recipes.csv"
IMAGES, VALIDATION = 10_000, 5_000
NARROW = {"width": 0.5}
# The recipe, the model and its options, the epochs, and the rates to try.
TRIALS = (
    ("cic", "cic3d", NARROW, 10, (0.5, 0.05)),
    ("cic", "nin", NARROW, 10, (0.5, 0.05)),
    ("cic_flip", "cic1d", NARROW, 4, (None,)),
    ("cic_plain", "cic1d", NARROW, 4, (None,)),
    ("preresnet", "wsms_preresnet29", {}, 4, (None,)),
    ("densenet", "wsms_densenet40_k12", {"depth": 16}, 4, (None,)),
    ("resnet", "resnet18", {}, 4, (None,)),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="CIFAR-10, as load_data takes it")
    parser.add_argument("--recipes", nargs="+", help="by default all")
    args = parser.parse_args()
    data = subset(args.source, train=IMAGES, validation=VALIDATION).without_test()
    for name, model_name, options, epochs, rates in TRIALS:
        for rate in rates if name in (args.recipes or [name]) else ():
            recipe = wk.RECIPES[name].but(epochs=epochs)
            recipe = recipe.but(learning_rate=rate or recipe.learning_rate)
            row = {"recipe": name, "model": model_name, "epochs": epochs}
            row |= {"rate": recipe.learning_rate}
            if tables.has(RESULTS, row):
                continue
            keras.utils.set_random_seed(0)
            model = wk.create_model(model_name, data.class_names, data.input_shape, **options)
            history = wk.train(model, data, recipe=recipe, verbose=False).history
            tables.append(RESULTS, row | {"accuracy": history[-1]["val_accuracy"]})


if __name__ == "__main__":
    main()
