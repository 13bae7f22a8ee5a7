# Compiles CLIP's vocabulary into tandem_pipeline.
