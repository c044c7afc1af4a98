package bus

import "context"

// MoveAfter opens r, calls meanwhile, and then moves r to a new consumer, as a reader on a far node does.
func (c *Conn) MoveAfter(ctx context.Context, r Reader, meanwhile func()) error {
	placing, reading := placement{conn: c}, &puller{conn: c}
	defer reading.close()
	consumer, err := placing.first(ctx, r)
	if err != nil {
		return err
	}
	if err := reading.open(consumer); err != nil {
		return err
	}
	meanwhile()
	return placing.move(ctx, r, reading)
}
