"""Print, as JSON, the top label that MediaPipe's ImageClassifier gives each picture, for each file.

MediaPipe holds code that reports its use, so run this inside `unshare -rn`.
"""

import argparse
import json
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", required=True)
    parser.add_argument("--pictures", nargs="+", required=True)
    args = parser.parse_args()
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:  # It has a way out.
        sys.exit("Run this inside `unshare -rn`.")
    import mediapipe

    answers = []
    pictures = [mediapipe.Image.create_from_file(path) for path in args.pictures]
    for path in args.models:
        with mediapipe.tasks.vision.ImageClassifier.create_from_model_path(path) as classifier:
            results = (classifier.classify(picture).classifications[0] for picture in pictures)
            answers.append([result.categories[0].category_name for result in results])
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
