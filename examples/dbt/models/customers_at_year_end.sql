SELECT id, tier FROM history.main.customers_as_of('2023-12-31 23:59:59')
