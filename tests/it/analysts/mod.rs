//! What was known when, and dimensions that fit a star schema. The model test compares `T_known_at` with every step.

mod known;
mod showing;
mod star;
