"""Detects objects in images."""

from collections import defaultdict
from collections.abc import Iterator
from numbers import Real
from typing import cast

import numpy as np
from msgspec.structs import replace

from grcnn.detect.nms import apply_nms
from grcnn.detect.results import Detection, Detections
from grcnn.errors import InputError, UsageError
from grcnn.io.images import ImageSource
from grcnn.io.parallel import map_images
from grcnn.models.configs.detection import DetectorConfig
from grcnn.runtime.predictor import BasePredictor, Failure, batch_images
from grcnn.transforms.preprocessing import Preprocessing, TransformedImage

_BATCH_PIXELS = 1 << 22
_MANY_CLASSES = 100  # from this count, the outputs take more memory than the images


class DetectionPredictor(BasePredictor[Detections]):
    default_top, default_min_confidence = 20_000, 0.3

    def _predict_images(
        self,
        images: Iterator[ImageSource],
        top: int,
        min_confidence: float,
        batch_size: int | None = None,
        iou: float | None = None,
    ) -> Iterator[tuple[ImageSource, Detections | Failure]]:
        """`iou` overrides the model's NMS threshold, `nms_overlap`."""
        preprocessing, config = cast(Preprocessing, self.config.preprocessing), self.runner.network_config
        if iou is not None:
            if not isinstance(iou, Real) or not 0 <= iou <= 1:
                raise UsageError(f"`iou` must be in [0, 1], got {iou!r}")
            config = replace(config, nms_overlap=iou)
        if batch_size is None:
            image_cost = np.prod(preprocessing.size) * (1 + len(self.labels) // _MANY_CLASSES)
            batch_size = int(np.clip(_BATCH_PIXELS // image_cost, 1, 64))
        for batch in batch_images(images, batch_size):
            transformed = map_images(preprocessing.transform_input, batch)
            # Only images of one shape share a forward pass, as extra padding would change the result.
            groups: dict[tuple[int, ...], dict[int, np.ndarray]] = defaultdict(dict)
            outputs: dict[int, np.ndarray] = {}
            for index, item in enumerate(transformed):
                if isinstance(item, TransformedImage):
                    groups[item.pixels.shape][index] = item.pixels
            for group in groups.values():
                inputs = preprocessing.normalize(np.stack(list(group.values())))
                outputs.update(zip(group, self.runner.run_batch(inputs), strict=True))
            for index, (image, item) in enumerate(zip(batch, transformed, strict=True)):
                if isinstance(item, InputError):
                    yield image, Failure(image.name, str(item))
                    continue
                boxes = [
                    box for box in self._decode_boxes(outputs[index], item, config) if box.confidence >= min_confidence
                ]
                yield image, Detections(image.name, tuple(boxes[:top]))

    def _decode_boxes(self, output: np.ndarray, image: TransformedImage, config: DetectorConfig) -> list[Detection]:
        size = round(image.box[2]), round(image.box[3])
        scaled_size = cast(Preprocessing, self.config.preprocessing).compute_scaled_size(*size)
        output[:, :4] = output[:, :4].clip(0, scaled_size * 2)
        output[(output[:, 2:4] - output[:, :2]).min(1) < 0.5, 4:] = 0  # boxes in the padding
        result = apply_nms(output, config)
        boxes = (result.boxes.astype(np.float64) * (size * 2) / (scaled_size * 2)).clip(0, size * 2).round(2).tolist()
        return [
            Detection(tuple(box), self.labels[label], score)
            for box, label, score in zip(boxes, result.labels.tolist(), result.scores.tolist(), strict=True)
        ]
