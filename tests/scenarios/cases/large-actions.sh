# Actions on more jobs than go through the loop at once have the results of small ones.
array=$(submit user1 -a 0-4999)
other=$(submit user2)
for first in 0 500 1000 1500 2000; do
    become user1 scontrol hold "$(seq -s, -f "${array}_%g" $first $((first + 499)))"
done
tally() { squeue -h -r -u user1 -o "$1" | sort | uniq -c | xargs; }
expect "half of the tasks have records of their own" 2501 "scontrol -o show job $array | grep -c JobId="

become user1 scontrol release "$array"
expect "all are released" "5000 PartitionDown" "tally %r"
become user1 scontrol update job "$array" Comment=all
expect "all are updated" "5000 all" "tally %k"
become user1 scontrol top "${array}_2499"
expect "one gets past all" "${array}_2499" "squeue -h -r -u user1 -o '%y %i' | sed -n 's/^0 //p'"

scontrol hold "${array}_7"
expect "a task's refusal is the array's" 1 "become user1 scontrol release $array 2>&1 | grep -c 'permission denied'"
expect "and so is the state of all" 1 "scontrol suspend $array 2>&1 | grep -c 'pending'"
expect "others' jobs are refused" 1 "become user2 scancel $array 2>&1 | grep -c 'permission denied'"
expect "scattered tasks are cancelled quietly" "" "become user1 scancel $(seq -s ' ' -f "${array}_%g" 0 2 4999)"
expect "and only those" "2500 all" "tally %k"
become user1 scancel -p main
expect "a filter takes all of one's own" "$other" "squeue -h -o %i"
