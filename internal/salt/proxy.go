package salt

// ProxyIDs returns the ids that a deltaproxy's pillar gives it, under proxy:ids.
func ProxyIDs(pillar Value) (ids []string) {
	for id := range pillar.Get("proxy").Get("ids").Items() {
		ids = append(ids, id.Text())
	}
	return ids
}
