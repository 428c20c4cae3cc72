"""The models that LoTNext is compared with."""
