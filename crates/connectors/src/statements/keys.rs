//! The keys to which a WHERE clause confines its statement.

use annals_core::config::same_name;
use itertools::Itertools;
use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator, Value};

/// Past so many, a condition counts as confining nothing.
const MOST_CHOICES: usize = 1000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KeyLiteral {
    pub text: String,
    pub is_string: bool,
}

impl KeyLiteral {
    pub(super) fn of(expression: &Expr) -> Option<Self> {
        match expression {
            Expr::Nested(inner) => Self::of(inner),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Self::of(expr)
                .filter(|number| !number.is_string)
                .map(|number| Self { text: format!("-{}", number.text), ..number }),
            Expr::Value(value) => match &value.value {
                Value::Number(digits, _) => Some(Self { text: digits.clone(), is_string: false }),
                // What an escape stands for depends on the session.
                Value::SingleQuotedString(text) | Value::NationalStringLiteral(text)
                    if !text.contains(|c: char| c == '\\' || c.is_control()) =>
                {
                    Some(Self { text: text.clone(), is_string: true })
                }
                _ => None,
            },
            _ => None,
        }
    }
}

/// Every row that meets the condition has the values of one of these choices.
#[derive(Clone)]
pub(super) struct Choices(Vec<Vec<(String, KeyLiteral)>>);

impl Choices {
    fn any() -> Self {
        Self(vec![vec![]])
    }

    pub(super) fn of(condition: Option<&Expr>) -> Self {
        condition.and_then(Self::confining).unwrap_or_else(Self::any)
    }

    fn confining(condition: &Expr) -> Option<Self> {
        let choices = match condition {
            Expr::Nested(inner) => return Self::confining(inner),
            Expr::BinaryOp { op: BinaryOperator::And, .. } => {
                let both = |Self(all): Self, Self(more): Self| match all.len() * more.len() {
                    ..=MOST_CHOICES => {
                        Self(all.iter().cartesian_product(&more).map(|(a, b)| [&a[..], b].concat()).collect())
                    }
                    _ => Self(all),
                };
                return operands(condition, &BinaryOperator::And).filter_map(Self::confining).reduce(both);
            }
            Expr::BinaryOp { op: BinaryOperator::Or, .. } => {
                let each = operands(condition, &BinaryOperator::Or)
                    .map(|operand| Self::confining(operand).map(|Self(own)| own));
                each.collect::<Option<Vec<_>>>()?.concat()
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                vec![equation(left, right).or_else(|| equation(right, left))?]
            }
            Expr::In { expr, target: InTarget::List(list), negated: false, .. } => {
                list.iter().map(|value| equation(expr, value)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(Self(choices)).filter(|Self(choices)| choices.len() <= MOST_CHOICES)
    }

    /// `None` unless every choice has all of the columns.
    pub(super) fn keys(&self, columns: &[&str]) -> Option<Vec<Vec<KeyLiteral>>> {
        let part = |choice: &[(String, KeyLiteral)], column| {
            Some(choice.iter().find(|(name, _)| same_name(name, column))?.1.clone())
        };
        self.0.iter().map(|choice| columns.iter().map(|column| part(choice, column)).collect()).collect()
    }
}

/// A chain of one operator leans left, and is walked without recursion.
fn operands<'a>(chain: &'a Expr, operator: &'a BinaryOperator) -> impl Iterator<Item = &'a Expr> {
    let mut rest = Some(chain);
    std::iter::from_fn(move || match rest.take()? {
        Expr::BinaryOp { left, op, right } if op == operator => {
            rest = Some(left);
            Some(&**right)
        }
        first => Some(first),
    })
}

fn equation(columns: &Expr, values: &Expr) -> Option<Vec<(String, KeyLiteral)>> {
    let name = |column: &Expr| match column {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.clone()),
        _ => None,
    };
    match (columns, values) {
        (Expr::Tuple(columns), Expr::Tuple(values)) => {
            columns.iter().zip(values).map(|(column, value)| name(column).zip(KeyLiteral::of(value))).collect()
        }
        _ => Some(vec![name(columns).zip(KeyLiteral::of(values))?]),
    }
}
