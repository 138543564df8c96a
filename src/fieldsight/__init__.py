"""fieldsight"""
