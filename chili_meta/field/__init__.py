"""From labelled photos to answers in the field: enroll, suggest, diagnose and export."""
