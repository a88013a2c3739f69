"""Citations, exports, reports and archives, made from verified bundles."""
