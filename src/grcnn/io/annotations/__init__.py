"""Annotation formats: COCO, VOC, LabelMe, YOLO, ALTO, PAGE, IDX, LMDB and label lists."""
