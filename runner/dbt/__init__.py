"""Everything that knows dbt. Its nodes become our own types here."""
