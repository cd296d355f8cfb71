SELECT o.id AS order_id, coalesce(c.customer_key, -1) AS customer_key, o.amount
FROM {{ source('annals', 'orders_current') }} o
LEFT JOIN {{ ref('dim_customers') }} c
    ON c.customer_id = o.customer_id AND c.valid_from <= o.placed_at AND o.placed_at < c.valid_to
