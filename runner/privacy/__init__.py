"""What may be shown: personal data and secrets are masked here."""
