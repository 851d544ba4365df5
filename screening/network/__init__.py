"""HTTP, DICOMweb and MLLP, as far as we speak them."""
