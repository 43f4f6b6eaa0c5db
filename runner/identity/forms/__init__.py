"""The forms of SQL whose accepted rows can't hide another failure. Any other SQL gets the guarantee `none`.

    select * from orders where amount < 0                         exact      records.py
    select code from orders group by 1 having count(*) > 1        counted    duplicates.py
    select * from orders where amount < 0 order by id offset 5    none

`clauses.py`, `conditions.py` and `totals.py` hold what every form permits. `examples.py` and `record_count.py` are
forms that only report other rows, and give the query for the rows beneath.
"""
