CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT, country TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price REAL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, product_id INTEGER REFERENCES products, total REAL);

INSERT INTO customers VALUES
  (1, 'customer1@example.com', 'DE'), (2, 'customer2@example.com', 'US'), (3, 'customer3@example.com', 'US');
INSERT INTO products VALUES
  (1, 'desk lamp', 39.9), (2, 'monitor', 189), (3, 'bookshelf', 120), (4, 'kettle', 49.5), (5, 'standing desk', 740);
INSERT INTO orders VALUES
  (1001, 1, 1, 39.9), (1002, 2, 2, 189), (1003, 3, 3, 120), (1004, 1, 4, 49.5), (1005, 3, 2, 189), (1006, 2, 5, 740);

PRAGMA query_only = ON;
