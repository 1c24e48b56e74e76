"""Fine-tune ImageNet weights on a folder of photographs, and score at 1, ½ and ⅓ of the size."""

import argparse
import itertools

import wsms_keras as wk

# isort: split
import keras

from benchmarks import tables

SCALES = {"third": 1 / 3, "half": 1 / 2, "full": 1}
# As the Keras and Torch tutorials do it: a random new head, Adam on every layer, and flips.
ORDINARY = wk.Recipe(optimizer="adamw", learning_rate=1e-3, weight_decay=0.01, label_smoothing=0)
ORDINARY = ORDINARY.but(augmentation=wk.Augmentation(flip=True, shift=1 / 16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="of class folders; a quarter is held out to test on")
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--designs", nargs="+", default=["ordinary", "plain", "wsms"])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--precision")
    args = parser.parse_args()
    results, whole = tables.RESULTS / "finetune.csv", wk.load_data(args.folder, 224)

    for seed, design in itertools.product(range(args.seeds), args.designs):
        row = {"backbone": args.backbone, "design": design, "epochs": args.epochs, "seed": seed}
        if tables.has(results, row):
            continue
        rest, test = whole.undivided.hold_out(0.25, seed)
        train, validation = rest.hold_out(0.1, seed)
        data = wk.Data({"train": train, "validation": validation, "test": test}, whole.input_shape)
        keras.utils.set_random_seed(seed)
        name = f"{design}_{args.backbone}" if design in ("wsms", "pooled") else args.backbone
        model = wk.create_model(name, data.class_names, weights="imagenet")
        if design == "ordinary":
            head = model.layers[-1].kernel
            head.assign(keras.initializers.GlorotUniform(seed)(head.shape))

        wk.train(
            model,
            data,
            recipe=ORDINARY if design == "ordinary" else None,
            seed=seed,
            epochs=args.epochs,
            precision=args.precision,
            verbose=False,
        )
        accuracy = wk.scale_report(model, data, list(SCALES.values())).curves[0].accuracy
        grey = wk.scale_report(model, data, [1 / 3], border=128).curves[0].accuracy[0]
        tables.append(
            results, row | dict(zip(SCALES, accuracy, strict=True)) | {"third_on_grey": grey}
        )


if __name__ == "__main__":
    main()
