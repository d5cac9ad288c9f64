# The held-out classes of the 18-class PlantVillage sample in docs/results.md; give it as --config.
data:
  way: 5
  novel_classes:
    [apple_scab, pepper_bell_bacterial_spot, tomato_early_blight, tomato_spider_mites, tomato_yellow_leaf_curl_virus]
  val_classes:
    [apple_cedar_apple_rust, strawberry_leaf_scorch, tomato_late_blight, tomato_mosaic_virus, tomato_target_spot]
