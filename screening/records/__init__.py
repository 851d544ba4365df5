"""Reports for the record system: HL7 v2 and FHIR."""
