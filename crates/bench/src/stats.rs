//! Medians, their spread, and fairness.

use serde::Serialize;

/// The median of the rounds.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Estimate {
    pub(crate) value: f64,
    /// Half the interquartile range. One round has none.
    pub(crate) spread: Option<f64>,
    /// The median's 95% confidence interval, which takes six rounds.
    pub(crate) interval: Option<[f64; 2]>,
}

impl Estimate {
    pub(crate) fn of(rounds: impl IntoIterator<Item = f64>) -> Self {
        let mut rounds: Vec<_> = rounds.into_iter().collect();
        rounds.sort_unstable_by(f64::total_cmp);
        let at = |share| quantile(rounds.iter().copied(), share);
        Self {
            value: at(0.5),
            spread: (rounds.len() > 1).then(|| (at(0.75) - at(0.25)) / 2.0),
            interval: (outside_interval(rounds.len()))
                .map(|outside| [rounds[outside], rounds[rounds.len() - 1 - outside]]),
        }
    }
}

/// How many rounds at each end lie outside the interval. Each round falls below the true median as
/// a coin falls heads, so this assumes nothing about their distribution.
fn outside_interval(rounds: usize) -> Option<usize> {
    let (mut exactly, mut at_most) = (0.5_f64.powf(rounds as f64), 0.0);
    let unlikely = (0..rounds / 2).take_while(|&heads| {
        at_most += exactly;
        exactly *= (rounds - heads) as f64 / (heads + 1) as f64;
        at_most <= 0.025
    });
    unlikely.last()
}

/// By nearest rank. Not a number if there are no values.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    let rank = (values.len() as f64 * share).ceil() as usize;
    *values.get(rank.saturating_sub(1)).unwrap_or(&f64::NAN)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// Jain's index: 1 if all got the same, 1/n if one got everything.
pub(crate) fn jain(shares: &[u64]) -> f64 {
    let sum: f64 = shares.iter().map(|&share| share as f64).sum();
    let squares: f64 = shares.iter().map(|&share| (share as f64).powi(2)).sum();
    sum * sum / (shares.len() as f64 * squares)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fairness_and_quantiles_match_worked_examples() {
        assert_eq!((jain(&[5, 5, 5, 5]), jain(&[9, 0, 0, 0])), (1.0, 0.25));
        assert_eq!(median([3.0, 1.0, 2.0]), 2.0);
        assert_eq!(quantile((1..=200).map(f64::from), 0.99), 198.0);
    }

    #[test]
    fn the_interval_of_a_median_has_the_ranks_of_the_sign_test() {
        let interval = |rounds: u32| Estimate::of((1..=rounds).map(f64::from)).interval;
        assert_eq!(interval(5), None);
        assert_eq!(interval(6), Some([1.0, 6.0]));
        assert_eq!(interval(21), Some([6.0, 16.0]));
    }
}
