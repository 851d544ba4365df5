"""The screening library: imaging, engines, the decision, DICOM, reports and the store."""
