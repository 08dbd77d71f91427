"""The back end that needs no scheduler: a first-come queue on one machine, which the runner keeps."""
