"""Reading, receiving and sending DICOM objects."""
