use super::*;

fn on_disk(count: usize) -> Spool<(usize, ())> {
    let mut spool = Spool::with_pages_of(24);
    spool.move_to_disk();
    spool.extend((0..count).map(|number| (number, ())));
    spool
}

fn numbers(spool: Spool<(usize, ())>) -> Vec<usize> {
    spool.into_items().map(|item| item.unwrap().0).collect()
}

#[test]
fn a_spool_is_cut_back_to_any_length_and_goes_on() {
    for len in 0..=12 {
        let mut spool = on_disk(10);
        spool.truncate(len);
        spool.extend((100..105).map(|number| (number, ())));
        assert_eq!(spool.get(len.min(10)).unwrap(), Some((100, ())));
        assert_eq!(numbers(spool), (0..len.min(10)).chain(100..105).collect_vec());
    }
}

#[test]
fn keys_that_come_again_are_found_across_sorted_runs() {
    let (mut keys, count) = (Recurrences::default(), 2 * RESIDENT_ITEMS + 10);
    (0..count).for_each(|index| keys.push(index % (count - 2)));
    let found = keys.find().unwrap();
    assert_eq!(found.iter().positions(|recurs| recurs.later).collect_vec(), [0, 1]);
    assert_eq!(found.iter().positions(|recurs| recurs.earlier).collect_vec(), [count - 2, count - 1]);
}
