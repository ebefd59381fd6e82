"""The datasets that dmlbench knows, and where people get them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    summary: str
    origin: str = ""
    layout: str = ""
    k: tuple[int, ...] = (1, 2, 4, 8)


# Each name is also the module of this package that reads the dataset.
CATALOG = {
    "glyphs": Entry("Characters in 16 fonts, drawn on this machine; nothing to download"),
    "omniglot": Entry(
        "Handwritten characters: 964 background classes train, 659 evaluation classes test",
        "https://github.com/brendenlake/omniglot (python/images_background.zip and images_evaluation.zip)",
        "images_background/ and images_evaluation/",
    ),
    "cub200": Entry(
        "CUB-200-2011 birds: classes 1-100 train, 101-200 test",
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "images/, images.txt and image_class_labels.txt",
    ),
    "cars196": Entry(
        "Stanford Cars: classes 1-98 train, 99-196 test",
        "https://www.kaggle.com/datasets/jutrera/stanford-car-dataset-by-classes-folder",
        "car_ims/ and cars_annos.mat; or cars_train/, cars_test/, devkit/ and cars_test_annos_withlabels.mat;"
        " or car_data/, names.csv, anno_train.csv and anno_test.csv",
    ),
    "inshop": Entry(
        "In-shop Clothes Retrieval: 3,997 items train, 3,985 test as query against gallery",
        "https://mmlab.ie.cuhk.edu.hk/projects/DeepFashion/InShopRetrieval.html"
        " (Img/img.zip and Eval/list_eval_partition.txt)",
        "Img/img/ and Eval/list_eval_partition.txt; or img/ beside list_eval_partition.txt",
        k=(1, 10, 20, 30, 40, 50),
    ),
}
