version: 2
sources:
  - name: annals
    database: history
    schema: main
    tables:
      - name: customers
      - name: orders_current
models:
  - name: dim_customers
    columns:
      - name: customer_key
        data_tests: [unique]
  - name: fct_orders
    columns:
      - name: order_id
        data_tests: [unique]
