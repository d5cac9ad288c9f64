from chili_meta.cli import as_process

as_process()
